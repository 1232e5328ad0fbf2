"""Every finding code, under the class of failure that fleet reports count it in."""

_BY_CLASS = {
    "gpu-memory": """hbm-mismatch hbm-corrected hbm-uncorrectable hbm-slow remap-failure remap-pending
        remap-new spare-rows-low sram-threshold repair-pending unrepairable-memory retired-pages
        lifetime-errors ecc-off xid-memory weak-hbm""",
    "host-memory": "host-mismatch host-corrected host-uncorrectable host-errors-unknown weak-host-memory",
    "nvlink": """link-down link-flap link-errors link-marginal link-slow link-corrupt
        link-history link-unproven links-missing links-unknown not-nvlink nvlink-slow switch-errors
        switch-side-unmeasured fabric-unhealthy fabric-degraded imex-unavailable all-reduce-wrong
        all-reduce-slow xid-nvlink sxid""",
    "host-link": "host-link-corrupt host-link-slow host-link-degraded host-link-errors",
    "compute": "compute-wrong compute-slow",
    "power-thermal": "power-brake hardware-slowdown thermal-slowdown too-hot swing-shallow",
    "gpu": """gpu-lost gpu-hang gpu-error gpu-missing gpu-hidden recovery-needed inforom-corrupt
        xid-gpu xid-application xid-cleanup xid-unknown hardware-error""",
    "configuration": """no-gpu no-platform wrong-gpu gpu-count gpu-memory-size nic-missing nic-slow
        firmware-drift domain-size provisional-platform mig-enabled""",
    "untested": """gpu-busy node-down no-driver worker-lost not-measured low-coverage interrupted
        log-unreadable input-incomplete record-unsaved no-peers affected""",
}

CODES: dict[str, str] = {code: kind for kind, codes in _BY_CLASS.items() for code in codes.split()}
