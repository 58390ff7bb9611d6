"""One search for victims, and the policies that say who may be one."""
