"""Build REVERIE as a dataset from its published annotation files, and push it if a repository is named.

python dataset_scripts/reverie.py FOLDER --repo_id you/reverie
"""

import sys

from lilymix_cli.main import main

if __name__ == "__main__":
    sys.exit(main(["vln", "annotations", "reverie", *sys.argv[1:]]))
