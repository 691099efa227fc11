"""Draw nbs/overview.png, the figure of the README and of the site's first page."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from nilearn.plotting import plot_connectome, plot_glass_brain

import umax_fic as uf
from umax_fic.brain.simulate_series import demo_graph
from umax_fic.report.style import use_style

table, images, truth = uf.simulate_cohort(resolution=8)
quick = {"folds": 3, "inner_folds": 3, "repeats": 1, "resamples": 0, "baselines": False}
study = uf.biomarker_study(table, images, target="group", positive="case", **quick)

network = demo_graph()
regions, focus = network.regions, network.regions["network"] == "Default"
graph = uf.FICGraph(focus=uf.Network(list(regions["name"][focus]))).fit(network.sample(600))
touching = (graph.instant_ != 0) & (focus.to_numpy()[:, None] | focus.to_numpy())

use_style()
figure, axes = plt.subplots(1, 3, figsize=(9, 3.2), layout="none")
figure.subplots_adjust(0, 0, 1, 0.9, wspace=0.05)
view = {"display_mode": "z", "colorbar": False}
signed = {"plot_abs": False, "symmetric_cbar": True, "cmap": "RdBu_r", "threshold": 0}
for image, ax in zip([truth, study.map], axes[:2], strict=True):
    plot_glass_brain(image, axes=ax, resampling_interpolation="nearest", **view, **signed)
plot_connectome(
    touching.astype(float),
    regions[["x", "y", "z"]].to_numpy(),
    node_color=list(np.where(focus, "#E69F00", "#999999")),
    edge_kwargs={"color": "#0072B2", "linewidth": 1.5},
    axes=axes[2],
    **view,
)
titles = ["Planted difference", "UMAX map of 208 subjects", "FIC edges of a focus (orange)"]
for ax, title in zip(axes, titles, strict=True):
    ax.set_title(title, loc="center")
figure.savefig(Path(__file__).parents[1] / "nbs/overview.png", dpi=110)
