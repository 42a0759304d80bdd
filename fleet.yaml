# A fleet that runs with no hardware. `fleet check` checks this file, `fleet up` runs it, and
# `fleet reload` applies your edits while it runs.
listen: 127.0.0.1:8000

robots:
  tello:
    command: tello-mcp
    args: [--simulate] # a real drone: args: [--host, 192.168.10.1]

  tumbller:
    command: tumbller-mcp
    args: [--simulate] # a real rover: args: [--url, "http://finland-tumbller-01.local"]

  fakerover:
    command: fakerover-mcp
    args: [--simulate] # one that runs by itself: args: [--url, "http://localhost:8080"]

  base: # a mobile base that runs ROS 2
    command: ros2-mcp
    args: [--simulate] # a real one: args: [--url, "ws://127.0.0.1:9090"]

  site: # a map of the place, for a model to find its way by
    command: site-mcp
    args: [--db, .fleet/example-site.db, --example] # your own: args: [--db, site.db], and see `site-mcp import`
