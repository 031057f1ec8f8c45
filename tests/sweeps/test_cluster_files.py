"""cluster.yaml against Ray's schema, botocore's, and moto's imitation of EC2. None of this reaches AWS."""

import runpy

import boto3
import pytest
import yaml
from botocore.session import get_session
from botocore.validate import validate_parameters
from moto import mock_aws
from ray.autoscaler._private.util import prepare_config, validate_config
from support import REPOSITORY

FILES = [REPOSITORY / "cluster.yaml", REPOSITORY / "examples" / "clusters" / "ssh.yaml"]
AWS, SSH = (yaml.safe_load(path.read_bytes()) for path in FILES)


@pytest.mark.parametrize("config", [AWS, SSH], ids=["aws", "ssh"])
def test_ray_accepts_it_and_adds_none_of_its_unsafe_defaults(config):
    prepared = prepare_config(config)
    validate_config(prepared)
    commands = " ".join(command for name, each in prepared.items() if name.endswith("_commands") for command in each)
    assert not any(word in commands for word in ("0.0.0.0", "ray-wheels"))
    assert prepared["auth_mode"] == "token"
    assert all((REPOSITORY / source).exists() for source in config["file_mounts"].values())


def test_both_clusters_are_set_up_and_started_alike():
    assert AWS["file_mounts"] == SSH["file_mounts"]
    for name in ("setup_commands", "head_start_ray_commands", "worker_start_ray_commands"):
        assert [AWS[name][-1].replace("pinned", "bootstrap")] == SSH[name]


@pytest.mark.parametrize("node_type", AWS["available_node_types"])
def test_botocore_accepts_each_node(node_type):
    shape = get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    node = AWS["available_node_types"][node_type]["node_config"]
    validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, shape)
    assert node["InstanceType"] in shape.members["InstanceType"].enum


def test_nodes_launch_with_only_ssh_open_and_none_is_left_afterwards(tmp_path, monkeypatch):
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    settings = {"HOME": tmp_path, "AWS_EC2_METADATA_DISABLED": "true", "MOTO_IAM_LOAD_MANAGED_POLICIES": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    # Ray waits for IAM to settle.
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with mock_aws():
        config = AWSNodeProvider.bootstrap_config(prepare_config(AWS))
        provider, ec2 = AWSNodeProvider(config["provider"], config["cluster_name"]), boto3.client("ec2", "us-west-2")
        # moto knows no SSM names for this image, so the head gets one of its own.
        image, nodes = ec2.describe_images()["Images"][0]["ImageId"], config["available_node_types"]
        provider.create_node(nodes["head"]["node_config"] | {"ImageId": image}, {"ray-node-type": "head"}, 1)
        (path := tmp_path / "bootstrap.yaml").write_text(yaml.safe_dump(config))
        pinned = tmp_path / "pinned.yaml"
        runpy.run_path(str(REPOSITORY / "examples" / "clusters" / "pin_image.py"))["pin_image"](path, pinned)
        # As `ray up --no-restart` does, which must not undo the pinning.
        path.write_text(yaml.safe_dump(config))
        worker = yaml.safe_load(pinned.read_text())["available_node_types"]["gpu"]
        provider.create_node(worker["node_config"], {"ray-node-type": "worker"}, 1)

        def instances():
            return [
                each for reservation in ec2.describe_instances()["Reservations"] for each in reservation["Instances"]
            ]

        assert [(each["ImageId"], each.get("InstanceLifecycle")) for each in instances()][1:] == [(image, "spot")]
        [group] = ec2.describe_security_groups(GroupIds=nodes["head"]["node_config"]["SecurityGroupIds"])[
            "SecurityGroups"
        ]
        assert [(rule["FromPort"], rule["ToPort"]) for rule in group["IpPermissions"] if rule["IpRanges"]] == [(22, 22)]
        [kind] = ec2.describe_instance_types(InstanceTypes=[worker["node_config"]["InstanceType"]])["InstanceTypes"]
        assert worker["resources"] == {
            "CPU": kind["VCpuInfo"]["DefaultVCpus"],
            "GPU": kind["GpuInfo"]["Gpus"][0]["Count"],
        }
        assert worker["min_workers"] == 0
        provider.terminate_nodes(provider.non_terminated_nodes({}))
        assert {each["State"]["Name"] for each in instances()} == {"terminated"}
