ref: core
version: 1.0.0
description: The actions that every installation has
