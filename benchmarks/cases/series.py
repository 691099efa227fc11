"""Reading time series, the graph study, and its report."""

import tempfile
from pathlib import Path

from harness import case, pick, real_data


def _compare_text_readers(paths, directory=None):
    """The timed calls for `paths`. They hold the temporary `directory`, so that it is kept."""
    import pandas as pd

    from umax_fic.brain.series import read_series

    return {
        "ours": lambda _=directory: f"{sum(item.n_pairs for item in read_series(paths))} pairs",
        "pandas": lambda: f"{sum(len(pd.read_table(path)) for path in paths)} rows",
    }


def _write_text_series(file_name, size, seed):
    import numpy as np
    import pandas as pd

    shape = pick(size, (240, 68), (1_200, 400), (5_000, 1_000))
    directory = tempfile.TemporaryDirectory()
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=shape)).add_prefix("R")
    path = Path(directory.name, file_name)
    frame.to_csv(path, sep="\t", index=False, float_format="%.6g")
    return [path], directory


@case("read_series, text")
def time_text_reader(size, seed):
    return _compare_text_readers(*_write_text_series("run.tsv", size, seed))


@case("read_series, gzip")
def time_gzip_reader(size, seed):
    return _compare_text_readers(*_write_text_series("run.tsv.gz", size, seed))


@case("read_series, abide_series", sizes=("usual",))
def time_abide_reader(size, seed):
    return _compare_text_readers(sorted((real_data() / "abide_series" / "series").iterdir()))


@case("read_series, BOLD", sizes=("small", "usual"))
def time_bold_reader(size, seed):
    import nibabel as nib
    import numpy as np
    from nilearn.maskers import NiftiLabelsMasker

    from umax_fic.brain.series import read_series
    from umax_fic.brain.simulate import demo_atlas

    atlas, directory = demo_atlas(pick(size, 8, 3, 2)), tempfile.TemporaryDirectory()
    noise = np.random.default_rng(seed).standard_normal((*atlas.volume.shape, 200), np.float32)
    bold = nib.Nifti1Image(noise * (atlas.volume != 0)[..., None], atlas.space.affine)
    bold.to_filename(Path(directory.name, "bold.nii.gz"))
    labels = nib.Nifti1Image(atlas.volume, atlas.space.affine)
    masker = NiftiLabelsMasker(labels, standardize=None, reports=False)
    return {
        "ours": lambda: str(read_series(Path(directory.name, "bold.nii.gz"), atlas=labels)[0]),
        "nilearn": lambda: str(masker.fit_transform(Path(directory.name, "bold.nii.gz")).shape),
    }


@case("graph_study, simulated")
def time_simulated_study(size, seed):
    import umax_fic as uf
    from umax_fic.brain.simulate_series import random_graph

    run = random_graph(pick(size, 20, 68, 680), seed).sample(240, seed)
    return {"ours": lambda: _format_mspe(uf.graph_study(run, "R?", progress=False))}


@case("graph_study, ds000220", sizes=("usual", "large"))
def time_real_study(size, seed):
    import umax_fic as uf

    directory = real_data() / "ds000220"
    files = directory / f"sub-{pick(size, '01', '01', '*')}_timeseries.tsv.gz"
    options = {
        "regions": directory / "regions.tsv",
        "select": "n/a",
        "seed": seed,
        "progress": False,
    }
    return {"ours": lambda: _format_mspe(uf.graph_study(files, ["FP_*", "SFG_*"], **options))}


@case("graph_study, groups")
def time_group_study(size, seed):
    """The permutation tests of two groups with a covariate, with little else in the study."""
    import numpy as np
    import pandas as pd

    import umax_fic as uf
    from umax_fic.brain.simulate_series import random_graph

    truth, count = random_graph(100, seed), pick(size, 12, 40, 400)
    series = {f"sub-{index}": truth.sample(150, seed + index) for index in range(count)}
    table = pd.DataFrame({"id": list(series), "group": ["patient", "control"] * (count // 2)})
    table["age"] = np.random.default_rng(seed).normal(40, 5, count)
    options = {"participants": table, "target": "group", "covariates": ["age"], "progress": False}
    options |= {"baselines": False, "n_boot": 0, "n_subject_graphs": 2, "seed": seed}

    def run_study():
        return f"least p {uf.graph_study(series, **options).network_tests['p_value'].min():.2f}"

    return {"ours": run_study}


@case("graph_study, 1,000 regions", sizes=("large",))
def time_large_atlas_study(size, seed):
    import umax_fic as uf
    from umax_fic.brain.simulate_series import random_graph

    run = random_graph(1000, seed).sample(600, seed)
    return {"ours": lambda: _format_mspe(uf.graph_study(run, "R?", progress=False))}


@case("biomarker_study, connectomes of series")
def time_connectome_study(size, seed):
    """Simulated scans in which the patients' first ten regions share a signal."""
    import numpy as np
    import pandas as pd

    import umax_fic as uf

    rng = np.random.default_rng(seed)
    scans = rng.normal(size=(40, 150, pick(size, 30, 300, 1000)))
    scans[::2, :, :10] += rng.normal(size=(20, 150, 1))
    series = {f"sub-{i}": pd.DataFrame(scan).add_prefix("R") for i, scan in enumerate(scans)}
    table = pd.DataFrame({"id": list(series), "group": ["patient", "control"] * 20})

    def run_study():
        study = uf.biomarker_study(table, target="group", series=series, progress=False)
        return f"AUC {study.summary['auc']:.2f}"

    return {"ours": run_study}


@case("graph report", sizes=("usual",))
def time_graph_report(size, seed):
    from umax_fic.studies.graph.demo import run_graph_demo

    study = run_graph_demo(seed, progress=False)
    return {"ours": lambda: f"{len(study._render_report(study._draw_figures())) / 1e6:.1f} MB"}


def _format_mspe(study):
    return f"held-out MSPE {study.summary['mspe']:.3f}"
