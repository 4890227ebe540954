"""The fitness of ablation.toml: D_IND+ with one of its terms removed or simplified."""

from typing import Literal

from fitness.indirect_plus import IndirectPlus, compute_coalition_value


class AblatedIndirectPlus(IndirectPlus):
    ablation: Literal["no A", "no D_IND", "no D", "all states", "always present"]

    def compute_terms(self, rollout, influences):
        terms = super().compute_terms(rollout, influences)
        match self.ablation:
            # D_IND+ uses the mean of A and D_IND, so replacing one with the other removes it.
            case "no A":
                return terms._replace(A=terms.D_IND)
            case "no D_IND":
                return terms._replace(D_IND=terms.A)
            case "no D":
                return terms._replace(w=1)
            case "all states":
                return terms._replace(A=compute_coalition_value(rollout, influences, stride=1))
            case "always present":
                A = compute_coalition_value(rollout, influences, is_always_present=True)
                return terms._replace(A=A)
