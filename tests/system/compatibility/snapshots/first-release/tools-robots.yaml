fakerover:
  fakerover_get_temperature_humidity:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: "Read the air temperature (\xB0C) and relative humidity (%) at the rover. This robot is simulated."
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  fakerover_is_online:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: Check whether the rover answers. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  fakerover_move:
    _meta:
      fleet/stop: {direction: stop}
    annotations: {destructiveHint: true, idempotentHint: false, openWorldHint: false, readOnlyHint: false}
    description: Drive forward or back for 2 s, spin left or right on the spot for 1 s, or stop. Returns as the
      move begins, or with `wait` when it has ended; the rover stops by itself. The next move waits for this one;
      stop does not. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties:
        direction:
          description: Where to go, or stop to halt at once
          enum: [forward, back, left, right, stop]
          type: string
        wait: {default: false, description: Return only when the move has ended, type: boolean}
      required: [direction]
      type: object
tello:
  tello_emergency:
    annotations: {destructiveHint: true, idempotentHint: false, openWorldHint: false, readOnlyHint: false}
    description: Cut the motors at once. THE DRONE FALLS and may break. Only for when it is about to hurt someone
      or is tangled; otherwise call tello_land. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tello_flip:
    annotations: {destructiveHint: true, idempotentHint: false, openWorldHint: false, readOnlyHint: false}
    description: Do a flip. The drone must be flying, with free space around it and enough battery (55 % by default).
      This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties:
        direction:
          description: Which way to flip
          enum: [forward, back, left, right]
          type: string
      required: [direction]
      type: object
  tello_get_attitude:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: Read pitch, roll and yaw (degrees), barometric altitude, distance to the floor, and raw speeds.
      This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tello_get_drone_info:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: Read the SDK version, serial number and Wi-Fi signal. Not available during a move. This robot is
      simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tello_get_photo:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: Take a photo with the forward camera, on the ground or in the air. The first takes a few seconds,
      and cannot be taken during a move. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tello_get_status:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: Read the battery (%), height, motor time and temperature, and whether the drone is flying. This
      robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tello_is_online:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: Check whether the drone is connected, and read its battery (%). This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tello_land:
    _meta:
      fleet/stop: {}
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: false}
    description: Land here, interrupting any move. Returns when the drone is down. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tello_move:
    annotations: {destructiveHint: true, idempotentHint: false, openWorldHint: false, readOnlyHint: false}
    description: Fly in a straight line, and return on arrival. The drone must be flying, and does not avoid obstacles.
      A move past its ceiling or radius is refused. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties:
        direction:
          description: Relative to where the drone faces
          enum: [forward, back, left, right, up, down]
          type: string
        distance: {description: 'How far, in cm', maximum: 500, minimum: 20, type: integer}
      required: [direction, distance]
      type: object
  tello_rotate:
    annotations: {destructiveHint: true, idempotentHint: false, openWorldHint: false, readOnlyHint: false}
    description: Turn on the spot, and return when done. The drone must be flying. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties:
        degrees: {description: How far to turn, maximum: 360, minimum: 1, type: integer}
        direction:
          description: As seen from above
          enum: [clockwise, counter_clockwise]
          type: string
      required: [direction, degrees]
      type: object
  tello_set_speed:
    annotations: {destructiveHint: true, idempotentHint: false, openWorldHint: false, readOnlyHint: false}
    description: Set how fast later moves are flown. This robot is simulated.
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
    description: Interrupt any move and hover. The drone stays in the air; tello_land brings it down. This robot
      is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tello_takeoff:
    annotations: {destructiveHint: true, idempotentHint: false, openWorldHint: false, readOnlyHint: false}
    description: Take off and hover at about 80 cm. A drone left hovering with no action is landed after a while
      (two minutes by default). This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
tumbller:
  tumbller_get_photo:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: Take a photo with the rover's camera. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tumbller_get_temperature_humidity:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: "Read the air temperature (\xB0C) and relative humidity (%) at the rover. This robot is simulated."
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tumbller_is_online:
    annotations: {destructiveHint: false, idempotentHint: true, openWorldHint: false, readOnlyHint: true}
    description: Check whether the rover answers. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties: {}
      required: []
      type: object
  tumbller_move:
    _meta:
      fleet/stop: {direction: stop}
    annotations: {destructiveHint: true, idempotentHint: false, openWorldHint: false, readOnlyHint: false}
    description: Drive forward or back for 2 s, spin left or right on the spot for 1 s, or stop. Returns as the
      move begins, or with `wait` when it has ended; the rover stops by itself. The next move waits for this one;
      stop does not. This robot is simulated.
    inputSchema:
      additionalProperties: false
      properties:
        direction:
          description: Where to go, or stop to halt at once
          enum: [forward, back, left, right, stop]
          type: string
        wait: {default: false, description: Return only when the move has ended, type: boolean}
      required: [direction]
      type: object
