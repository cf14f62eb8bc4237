"""Build youtube-vln from house tours, and push it if a repository is named.

python dataset_scripts/youtube_vln.py videos --fps 0.5 --repo_id you/youtube-vln
"""

import sys

from lilymix_cli.main import main

if __name__ == "__main__":
    sys.exit(main(["tours", "build", *sys.argv[1:]]))
