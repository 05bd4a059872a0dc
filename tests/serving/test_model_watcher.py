from concurrent.futures import ThreadPoolExecutor

from ftn_platform.serving.model import ModelWatcher

ALIAS = "models:/study@champion"


def test_a_broken_version_or_a_lost_registry_leaves_the_old_version_serving(client, register, trained, workspace):
    def after_moving_to(number):
        client.set_registered_model_alias("study", "champion", number)
        watcher.refresh(ALIAS)
        return watcher.current.version

    client.set_registered_model_alias("study", "champion", "1")
    watcher = ModelWatcher(ALIAS, ThreadPoolExecutor(1))
    register(trained)
    register(trained)
    next(workspace.parent.glob("version 3/**/*.safetensors")).write_bytes(b"cut short")
    trained.network.tail[5].bias.data.fill_(float("nan"))
    register(trained)

    assert (after_moving_to("3"), "damaged" in watcher.problem) == ("1", True)
    assert (after_moving_to("4"), "not finite" in watcher.problem) == ("1", True)
    assert (after_moving_to("2"), watcher.problem) == ("2", None)

    workspace.rename(workspace.with_name("away"))
    watcher.refresh(ALIAS)
    assert (watcher.current.version, bool(watcher.problem)) == ("2", True)
    workspace.with_name("away").rename(workspace)
    assert (after_moving_to("1"), watcher.problem) == ("1", None)
