ref: ops
version: 1.0.0
description: Everyday checks on a machine and its services
