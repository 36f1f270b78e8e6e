"""Python reads no .pth files on PYTHONPATH, and some packages, RAPIDS among them, rely on one."""

import site

site.addsitedir("/opt/daskstack/project")
site.addsitedir("/opt/daskstack/packages")
