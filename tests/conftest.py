import os
from pathlib import Path

# Set before JAX loads: no accelerator probing and no cloud metadata server, and eight devices for the sharding tests.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.update(TPU_SKIP_MDS_QUERY="1", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=8")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which are not part of this repository."""
    folder = Path(os.environ.get("COOPER_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no public test data at {folder}; set COOPER_TEST_DATA")
    return folder
