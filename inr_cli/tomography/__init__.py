"""A CT scan's geometry, its calibration from the data, and its measurement term."""
