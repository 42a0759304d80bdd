name: A hop
steps:
  - {robot: drone, tool: tello_takeoff}
  - {robot: drone, tool: tello_move, arguments: {direction: forward, distance: 50}}
  - {robot: drone, tool: tello_get_photo}
finally:
  - {robot: drone, tool: tello_land}
