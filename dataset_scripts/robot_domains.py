"""Build robot domains from LeRobot, RLDS, HDF5 or `datasets` sources, and push them if a repository is named.

python dataset_scripts/robot_domains.py open_x --preset auto --repo_id you/rtx-domains
"""

import sys

from lilymix_cli.main import main

if __name__ == "__main__":
    sys.exit(main(["robots", "build", *sys.argv[1:]]))
