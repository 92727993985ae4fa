"""The baselines that the MGCL and GeoSeDMF papers compare against."""
