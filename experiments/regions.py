"""How bright is this region, is this structure real, and which reconstructor is best?

    python -m experiments.regions --data_dir=DIR --workdir=runs/regions

Every case uses the starting network alone, and estimates the noise. `denoisers` needs the
`benchmark` extra, `bart` Debian's package, and `cost` an idle machine; they run only if named.
docs/regions.md and docs/assess.md have the expected figures.
"""

from experiments import common
from experiments.questions import brightness, disagreement, ranking

if __name__ == "__main__":
    usual = brightness.spots, brightness.blurred_spots, brightness.lesions
    cases: dict = {case.__name__: case for case in (*usual, disagreement.contradictions)}
    named = ranking.denoisers, ranking.bart, ranking.cost
    common.main(cases | {case.__name__: case for case in named}, list(cases))
