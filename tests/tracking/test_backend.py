"""Where runs and artifacts go."""

import pytest

from sweeper.tracking import backend


@pytest.mark.parametrize(
    "uri", ["databricks", "databricks://work", "azureml://x/y", "arn:aws:sagemaker:x", "https://x"]
)
def test_a_hosted_server_chooses_where_artifacts_go(uri, here):
    assert backend.artifact_root(here, uri) is None
