import io
from pathlib import Path

from PIL import Image


def test_a_sweep_leaves_the_papers_tables_and_figures_and_names_stay_text(pipeline, sweep):
    metrics = "evaluation.metrics=[ssim]"
    variants = {"_<b>$\\oops$|": pipeline(metrics), "cfsnet": pipeline(metrics, "method.name=cfsnet")}
    outcome = sweep(variants)
    files = {path.name: path.read_bytes() for path in Path(outcome.comparison).iterdir()}
    assert files.keys() == {
        "tables.md",
        "alpha-curves.png",
        "alpha-curves-validation.png",
        "colour-shift.png",
        "strips.png",
    }
    assert Image.open(io.BytesIO(files["strips.png"])).width == 9 * 192

    tables = files["tables.md"].decode()
    assert r"| \_\<b\>\$\\oops\$\| | path |" in tables
    for model in outcome.models:
        for metric in ("psnr", "best_psnr"):
            assert " | ".join(f"{row[metric]:.2f}" for row in model["test"]["levels"]) in tables
        assert model["test"]["protocol"]["metrics"].keys() == {"psnr", "colour_shift", "ssim"}
        assert ("filter_mae" in model) == model["folds"] == (model["variant"] != "cfsnet")
