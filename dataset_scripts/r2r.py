"""Build R2R as a dataset from its published annotation files, and push it if a repository is named.

python dataset_scripts/r2r.py FOLDER --repo_id you/r2r
"""

import sys

from lilymix_cli.main import main

if __name__ == "__main__":
    sys.exit(main(["vln", "annotations", "r2r", *sys.argv[1:]]))
