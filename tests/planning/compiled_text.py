"""Print, as JSON, the text of a config's gradient and decoding programs once they are compiled for a TPU."""

import json
import sys

if __name__ == "__main__":
    from cooper_jax.config import load_config
    from cooper_jax.parallel.chips import Slice
    from cooper_jax.planning.measuring import QUICK
    from cooper_jax.planning.plan import absent_devices, lower_run

    *_, programs = lower_run(load_config(sys.argv[1]), absent_devices(Slice.parse(sys.argv[2])))
    wanted = ("policy: gradient", "policy: decode")
    print(json.dumps({name: program.lowered.compile(QUICK).as_text() for name, program in programs if name in wanted}))
