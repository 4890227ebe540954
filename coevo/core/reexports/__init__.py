"""The public names that `domains` and `fitness` define.

`lazy_loader` imports only from submodules of `coevo`, so these modules re-export them. They are
separate so that using one name does not import the dependencies of the others.
"""
