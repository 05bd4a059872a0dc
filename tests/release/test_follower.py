from concurrent.futures import ThreadPoolExecutor

from ftn_platform.serving.follower import Follower

ALIAS = "models:/study@champion"


def test_a_broken_version_or_a_lost_registry_leaves_the_old_version_serving(client, register, trained, workspace):
    def after_moving_to(number):
        client.set_registered_model_alias("study", "champion", number)
        follower.refresh(ALIAS)
        return follower.current.version

    client.set_registered_model_alias("study", "champion", "1")
    follower = Follower(ALIAS, ThreadPoolExecutor(1))
    register(trained)
    register(trained)
    next(workspace.parent.glob("version 3/**/*.safetensors")).write_bytes(b"cut short")
    trained.network.tail[5].bias.data.fill_(float("nan"))
    register(trained)

    assert (after_moving_to("3"), "damaged" in follower.problem) == ("1", True)
    assert (after_moving_to("4"), "not finite" in follower.problem) == ("1", True)
    assert (after_moving_to("2"), follower.problem) == ("2", None)

    workspace.rename(workspace.with_name("away"))
    follower.refresh(ALIAS)
    assert (follower.current.version, bool(follower.problem)) == ("2", True)
    workspace.with_name("away").rename(workspace)
    assert (after_moving_to("1"), follower.problem) == ("1", None)
