# SAM runs this in a copy of the folder, so the script is found from where this file is.
build-ArrowLayer:
	python3 "$$(dirname "$(strip $(MAKEFILE_LIST))")/../build.py" arrow "$(ARTIFACTS_DIR)"
