project: {type: website}
format:
  html:
    theme: default
    css: site.css
    toc: true
    html-math-method: mathml
    code-overflow: wrap
    grid: {sidebar-width: 300px, body-width: 900px, margin-width: 220px}
website:
  title: umax-fic
  page-navigation: true
  navbar:
    search: true
    left:
      - {text: Manual, href: index.qmd}
      - {text: Book, href: reference/notation.qmd}
      - text: Internals
        menu:
          - {text: Core and solvers, href: core/00_errors.ipynb}
          - {text: Fitting and validating a map, href: model_selection/00_targets.ipynb}
          - {text: The FIC and graphs, href: focused/03_submodels.ipynb}
          - {text: Files, href: io/00_tables.ipynb}
          - {text: Cohorts, href: brain/11_cohort.ipynb}
          - {text: Time series, href: brain/series/00_scan.ipynb}
          - {text: Reports and commands, href: report/00_style.ipynb}
          - {text: Studies, href: studies/00_base.ipynb}
          - {text: The biomarker study, href: studies/biomarker/00_config.ipynb}
  # Quarto renders a page's whole sidebar again for that page. One sidebar of all pages would double
  # the time of the build, so each part of the site has its own.
  sidebar:
    - title: Manual
      style: docked
      collapse-level: 2
      contents:
        - index.qmd
        - reference/choosing.qmd
        - section: Tutorials
          contents: tutorials/*
        - section: Reference
          contents:
            - reference/commands.qmd
            - reference/api.qmd
            - reference/inputs.qmd
            - reference/features.qmd
            - reference/series.qmd
            - reference/validation.qmd
            - reference/format.qmd
            - reference/performance.qmd
            - reference/equations.qmd
            - reference/data.qmd
    - title: Book
      contents:
        - reference/notation.qmd
        - section: I. Unambiguous components
          contents:
            - unambiguous/00_rowspace.ipynb
            - unambiguous/01_norms.ipynb
            - unambiguous/02_sets.ipynb
            - unambiguous/04_ambiguity.ipynb
            - unambiguous/05_umax.ipynb
            - unambiguous/06_relaxation.ipynb
            - unambiguous/07_relatives.ipynb
            - solvers/15_cone_solver_overview.ipynb
        - section: II. Estimating a map
          contents:
            - unambiguous/09_dictionaries.ipynb
            - unambiguous/21_posterior.ipynb
            - unambiguous/23_grid.ipynb
            - model_selection/03_selection.ipynb
            - unambiguous/24_estimators.ipynb
            - unambiguous/22_certificate.ipynb
        - section: III. Inference for a map
          contents:
            - validation/00_confounds.ipynb
            - validation/02_metrics.ipynb
            - validation/20_nested_cv.ipynb
            - validation/22_stability.ipynb
            - validation/21_significance.ipynb
            - validation/24_sequential_test.ipynb
            - validation/26_audit.ipynb
            - unambiguous/10_focal_posterior.ipynb
            - unambiguous/11_region_certificates.ipynb
        - section: IV. Focused model selection
          contents:
            - focused/00_criterion.ipynb
            - focused/01_focus.ipynb
            - focused/02_penalties.ipynb
            - focused/06_table.ipynb
        - section: V. Estimating a graph
          contents:
            - graphs/00_lagged_design.ipynb
            - graphs/02_chain_graph.ipynb
            - graphs/03_pilot.ipynb
            - graphs/04_focus_criterion.ipynb
            - graphs/05_fic_graph.ipynb
            - graphs/10_multi_subject.ipynb
        - section: VI. Inference for graphs
          contents:
            - graphs/40_evaluation.ipynb
            - graphs/21_uncertainty.ipynb
            - graphs/22_direction.ipynb
            - graphs/23_connection.ipynb
            - graphs/11_group_tests.ipynb
            - graphs/53_network_tests.ipynb
        - section: Replications
          contents: replications/*
        - reference/bibliography.qmd
    # `!(00|01)` omits the notebooks with these numbers, which are chapters of the book.
    - title: Core and solvers
      contents:
        - section: Core
          contents: core/*
        - section: Solvers
          contents: "solvers/**/!(15)*.ipynb"
    - title: Fitting and validating a map
      contents:
        - section: Model selection
          contents: "model_selection/**/!(03)*.ipynb"
        - section: UMAX
          contents: "unambiguous/**/!(00|01|02|04|05|06|07|09|10|11|21|22|23|24)*.ipynb"
        - section: Validation
          contents: "validation/**/!(00|02|20|21|22|24|26)*.ipynb"
    - title: The FIC and graphs
      contents:
        - section: The FIC
          contents: "focused/**/!(00|01|02|06)*.ipynb"
        - section: Graphs
          contents: "graphs/**/!(00|02|03|04|05|10|11|21|22|23|40|53)*.ipynb"
    - title: Files
      contents:
        - section: Files
          contents: io/*
    - title: Cohorts
      contents:
        - section: Cohorts
          contents: brain/*
        - section: Kinds of feature
          contents: brain/features/*
        - section: Volumes
          contents: brain/volume/*
    - title: Time series
      contents:
        - section: Time series
          contents: brain/series/*
    - title: Reports and commands
      contents:
        - section: Reports
          contents: report/*
        - section: The command line
          contents: cli/*
    - title: Studies
      contents:
        - section: Studies
          contents: studies/*
        - section: The graph study
          contents: studies/graph/*
    - title: The biomarker study
      contents:
        - section: The biomarker study
          contents: studies/biomarker/*
tbl-colwidths: false
filters: [{path: site.lua, at: post-quarto}] # after Quarto has numbered the equations
metadata-files: [nbdev.yml]
