# SAM runs this in a copy of the folder, so the script is found from where this file is.
build-CoreLayer:
	python3 "$$(dirname "$(strip $(MAKEFILE_LIST))")/../build.py" core "$(ARTIFACTS_DIR)"
