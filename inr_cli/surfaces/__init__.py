"""From meshes and point clouds to solids with a signed distance, and the scores of a surface.

Lengths are in radii of the bounding sphere.
"""
