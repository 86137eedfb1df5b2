# SAM runs this in a copy of the folder, so the script is found from where this file is.
build-DeltaLayer:
	python3 "$$(dirname "$(strip $(MAKEFILE_LIST))")/../build.py" delta "$(ARTIFACTS_DIR)"
