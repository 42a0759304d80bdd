fakerover:
  fakerover_get_temperature_humidity:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: "Read air temperature (\xB0C) and humidity (%). Simulated."
    inputSchema:
      properties: {}
      type: object
  fakerover_is_online:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Check whether the rover answers. Simulated.
    inputSchema:
      properties: {}
      type: object
  fakerover_move:
    _meta:
      fleet/stop: {direction: stop}
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: Drive forward or back for 2 s, or spin for 1 s; it then stops itself. Moves queue. Simulated.
    inputSchema:
      additionalProperties: false
      properties:
        direction:
          description: stop halts at once
          enum: [forward, back, left, right, stop]
          type: string
        wait: {default: false, description: 'Return when it ends, not when it begins', type: boolean}
      required: [direction]
      type: object
ros2:
  ros2_call_service:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: 'Call a ROS service. Allowed: none. Simulated.'
    inputSchema:
      additionalProperties: false
      properties:
        request: {type: object}
        service: {type: string}
      required: [service]
      type: object
  ros2_drive:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: Drive straight, backwards if negative; returns on arrival. It will not go near an obstacle. Simulated.
    inputSchema:
      additionalProperties: false
      properties:
        distance_m: {maximum: 5.0, minimum: -5.0, type: number}
        speed_m_s: {maximum: 0.3, minimum: 0.02, type: number}
      required: [distance_m]
      type: object
  ros2_get_photo:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Take a photo. Simulated.
    inputSchema:
      properties: {}
      type: object
  ros2_get_scan:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Read the metres to the nearest thing in each direction; null is clear. Simulated.
    inputSchema:
      properties: {}
      type: object
  ros2_get_status:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Read pose, speed and battery (%). Simulated.
    inputSchema:
      properties: {}
      type: object
  ros2_is_online:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Check the connection. Simulated.
    inputSchema:
      properties: {}
      type: object
  ros2_navigate:
    _meta:
      fleet/navigate: {frame: map}
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: Go to a point of the frame map, around obstacles; returns on arrival. Simulated.
    inputSchema:
      additionalProperties: false
      properties:
        x_m: {maximum: 10000.0, minimum: -10000.0, type: number}
        y_m: {maximum: 10000.0, minimum: -10000.0, type: number}
        yaw_deg: {maximum: 360.0, minimum: -360.0, type: number}
      required: [x_m, y_m]
      type: object
  ros2_read_topic:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Read a ROS topic. Allowed: none. Simulated.'
    inputSchema:
      additionalProperties: false
      properties:
        topic: {type: string}
      required: [topic]
      type: object
  ros2_stop:
    _meta:
      fleet/stop: {}
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: false}
    description: Stop, and cancel every goal. Returns when it is still. Simulated.
    inputSchema:
      properties: {}
      type: object
  ros2_turn:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: Turn on the spot, left if positive; returns when done. Simulated.
    inputSchema:
      additionalProperties: false
      properties:
        degrees: {maximum: 360.0, minimum: -360.0, type: number}
      required: [degrees]
      type: object
tello:
  tello_emergency:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: Cut the motors at once. THE DRONE FALLS and may break. Only for when it is about to hurt someone
      or is tangled; otherwise call tello_land. Simulated.
    inputSchema:
      properties: {}
      type: object
  tello_flip:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: In flight, do a flip. Needs free space and 55 % battery. Simulated.
    inputSchema:
      additionalProperties: false
      properties:
        direction:
          description: Which way
          enum: [forward, back, left, right]
          type: string
      required: [direction]
      type: object
  tello_get_attitude:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Read pitch, roll, yaw (degrees), altitude, floor distance and raw speeds. Simulated.
    inputSchema:
      properties: {}
      type: object
  tello_get_drone_info:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Read SDK version, serial and Wi-Fi signal. Not during a move. Simulated.
    inputSchema:
      properties: {}
      type: object
  tello_get_photo:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Take a forward photo. The first takes seconds, and fails during a move. Simulated.
    inputSchema:
      properties: {}
      type: object
  tello_get_status:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Read battery (%), height, motor time, temperature, and whether it flies. Simulated.
    inputSchema:
      properties: {}
      type: object
  tello_is_online:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Check the connection, and read battery (%). Simulated.
    inputSchema:
      properties: {}
      type: object
  tello_land:
    _meta:
      fleet/stop: {}
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: false}
    description: Land here, interrupting any move. Returns when down. Simulated.
    inputSchema:
      properties: {}
      type: object
  tello_move:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: In flight, fly straight; returns on arrival. It avoids no obstacles. It must stay below 300 cm.
      Simulated.
    inputSchema:
      additionalProperties: false
      properties:
        direction:
          description: As the drone faces
          enum: [forward, back, left, right, up, down]
          type: string
        distance: {description: In cm; ceiling 300, maximum: 500, minimum: 20, type: integer}
      required: [direction, distance]
      type: object
  tello_rotate:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: In flight, turn on the spot; returns when done. Simulated.
    inputSchema:
      additionalProperties: false
      properties:
        degrees: {description: How far, maximum: 360, minimum: 1, type: integer}
        direction:
          description: Seen from above
          enum: [clockwise, counter_clockwise]
          type: string
      required: [direction, degrees]
      type: object
  tello_set_speed:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: Set how fast later moves are flown. Simulated.
    inputSchema:
      additionalProperties: false
      properties:
        speed: {description: In cm/s, maximum: 100, minimum: 10, type: integer}
      required: [speed]
      type: object
  tello_stop:
    _meta:
      fleet/stop: {}
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: false}
    description: Interrupt any move and hover; tello_land brings it down. Simulated.
    inputSchema:
      properties: {}
      type: object
  tello_takeoff:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: Take off and hover at about 80 cm. Needs 15 % battery. It lands itself at 10 %, or after 120 s
      with no action. Simulated.
    inputSchema:
      properties: {}
      type: object
tumbller:
  tumbller_get_photo:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Take a photo with the rover's camera. Simulated.
    inputSchema:
      properties: {}
      type: object
  tumbller_get_temperature_humidity:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: "Read air temperature (\xB0C) and humidity (%). Simulated."
    inputSchema:
      properties: {}
      type: object
  tumbller_is_online:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: Check whether the rover answers. Simulated.
    inputSchema:
      properties: {}
      type: object
  tumbller_move:
    _meta:
      fleet/stop: {direction: stop}
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: Drive forward or back for 2 s, or spin for 1 s; it then stops itself. Moves queue. Simulated.
    inputSchema:
      additionalProperties: false
      properties:
        direction:
          description: stop halts at once
          enum: [forward, back, left, right, stop]
          type: string
        wait: {default: false, description: 'Return when it ends, not when it begins', type: boolean}
      required: [direction]
      type: object
