"""Keys for a router with tenants."""


def key_of(tenant):
    return f"sk-secret-of-{tenant}"


def as_tenant(tenant):
    """Headers for HTTP and Realtime, whose items are also gRPC's metadata."""
    return {"authorization": f"Bearer {key_of(tenant)}"}


def key_lines(*tenants):
    return "".join(f"{key_of(tenant)} {tenant}\n" for tenant in tenants)


def tenant_flags(cluster, *tenants):
    """Writes `keys` in the cluster's folder, and gives the flags of a router that reads it."""
    path = cluster.folder / "keys"
    path.write_text(key_lines(*tenants))
    return ["--api-key-file", path]
