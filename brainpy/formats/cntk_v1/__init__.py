"""The binary model format of CNTK's command line."""
