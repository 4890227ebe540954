#!/usr/bin/env bash
# The studies behind the results in docs/. They take about three hours on two cores, write to
# runs/, and resume if stopped. Name some of the functions below to run only those.
set -euo pipefail
script_directory=$(dirname "$0")

print_table() { coevo compare "$@" --share --format markdown; }
run_study() { coevo run "$script_directory/$1.toml" && print_table "runs/$1" "${@:2}"; }

suite() {
  coevo run suite --trials 20
  print_table runs/suite --baseline shared-id
}
ppo() {
  coevo run pairs --only G --out runs/pairs-ppo --set learner.type=ppo --set learner.generations=30 \
    --set learner.test_every=1
  coevo run "$script_directory/ppo-credit.toml"
  coevo run "$script_directory/ppo-beach.toml"
  python "$script_directory/ppo_speed.py" jax runs/ppo
  coevo run simple-spread --trials 5
  coevo compare runs/simple-spread runs/ppo/{simple-spread,speaker-listener} runs/ppo/*.json --target -12
}
overcooked() {
  coevo run overcooked --trials 5
  coevo evaluate runs/overcooked --set domain.steps=400 --set domain.args.random_reset=false
}
outside() {
  coevo run outside-suite
  coevo compare runs/outside-suite --format markdown
}
partial_outside() {
  coevo run "$script_directory/partial-outside.toml" --only G,shared,partial \
    --worlds flocking-8,navigation-6,passage,reverse-transport
}
recurrent() { run_study recurrent; }
learners() { run_study learners; }
methods() { run_study methods --target 90%; }
ablation() { run_study ablation; }
team_size() { run_study team-size --target 90%; }
evosax() { python "$script_directory/whole_team.py" 6 600 10; }
influence() {
  run_study influence --target 90%
  python "$script_directory/influence_model.py"
  options=(--only dynamic --set learner.generations=60)
  coevo run "$script_directory/ten-times.toml" "${options[@]}"
  coevo run pairs "${options[@]}" --worlds pairs,crowd,relay,mirror --out runs/thresholds \
    --sweep fitness.distance_threshold=1,2.5,5,10,30
  print_table runs/thresholds
}
diagnosis() {
  python "$script_directory/diagnosis.py" predict
  python "$script_directory/diagnosis.py" aligned
  coevo diagnose pairs --only G,dynamic --sweep domain.copies=1,3,6,12,24
}
transfer() {
  run_stage() { coevo run pairs --trials 10 --out "runs/$1" --only "$2" --set learner.generations="$3" "${@:4}"; }
  run_stage six G,dynamic,causal 50
  coevo crossplay runs/six
  run_stage grown dynamic 1 --set learner.start_from=runs/six --set domain.copies=24
  run_stage stage-1 G 50 --set domain.copies=1
  run_stage stage-2 G 50 --set learner.start_from=runs/stage-1
  run_stage stage-3 G 50 --set learner.start_from=runs/stage-2 --set domain.copies=24
  run_stage cold G 150 --set domain.copies=24
}
scripted() { python "$script_directory/scripted_policies.py"; }
published() {
  for preset in herding herding-pairs source-learner classic coupled-kinds merl grid sequence; do
    coevo run "$preset"
  done
  coevo run herding --only G,static,dynamic --trials 5 --out runs/herding-4 --set domain.copies=4 \
    --set 'domain.copy_offset=[100, 0]'
}
q_learning() {
  for preset in beach beach-heuristics beach-extended gridworld gridworld-large; do
    coevo run "$preset"
  done
  coevo run beach --only D,DRiP --set learner.terminal=textbook --out runs/beach-textbook
  coevo run gridworld-large --only D,DRiP --set learner.decay=episode --out runs/gridworld-large-slow
}

all=(suite ppo overcooked outside partial_outside recurrent learners methods ablation team_size evosax influence diagnosis
  transfer scripted published q_learning)
for name in "${@:-${all[@]}}"; do
  "$name"
done
