import os
import subprocess
import sys

import pytest
import torch

from coevo.provenance.platform_fingerprint import compute_fingerprints

SCRIPT = """
import torch
from coevo.provenance.platform_fingerprint import compute_fingerprints
checksums = compute_fingerprints([])
print(checksums["numpy"], checksums["torch"])
"""


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="torch's scalar kernels simulate another CPU",
)
def test_a_fingerprint_changes_only_for_the_library_that_rounds_differently():
    env = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    numpy_checksum, torch_checksum = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], env=env
    ).split()
    assert int(numpy_checksum) == compute_fingerprints([])["numpy"]
    assert int(torch_checksum) != compute_fingerprints([])["torch"]
