site:
  add_device_image:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Adds a picture to a device or robot. Example: {"device_id": "bench lamp", "image_data": "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=",
      "caption": "The switch"}'
    inputSchema:
      properties:
        caption: {type: string}
        device_id: {type: string}
        image_data: {description: 'Base64 PNG, JPEG, GIF or WebP, to 10 MiB.', type: string}
      required: [device_id, image_data]
      type: object
  add_device_manual:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Adds a manual to a device or robot. Example: {"device_id": "bench lamp", "title": "Lamp manual",
      "content": "Hold the switch to dim."}'
    inputSchema:
      properties:
        content: {description: Up to 1 MiB., type: string}
        device_id: {type: string}
        format: {description: Default markdown., type: string}
        title: {type: string}
      required: [device_id, title, content]
      type: object
  create_entity:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Adds an entity. A robot needs the property robot, its fleet name. A lift is a door. Example: {"entity_type":
      "room", "name": "Workshop", "properties": {"area_m2": 18}}'
    inputSchema:
      properties:
        allowed_callers:
          description: Only these keys and admins see it.
          items: {type: string}
          type: array
        entity_type:
          enum: [home, room, device, robot, zone, door, window, procedure, manual, note, schedule, automation, app]
          type: string
        name: {maxLength: 255, type: string}
        properties: {description: Its content., type: object}
      required: [entity_type, name]
      type: object
  create_procedure:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Writes down how something is done. Example: {"title": "Change the bulb", "steps": ["Unplug it",
      "Swap the bulb"], "category": "maintenance", "related_entities": ["bench lamp"]}'
    inputSchema:
      properties:
        category: {type: string}
        related_entities:
          description: Devices, robots or homes.
          items: {type: string}
          type: array
        steps:
          items: {type: string}
          maxItems: 500
          minItems: 1
          type: array
        title: {type: string}
      required: [title, steps, category]
      type: object
  create_relationship:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Relates two entities. A door connects_to each of its rooms. located_in moves a robot. Example:
      {"from_entity_id": "Tumbller", "to_entity_id": "kitchen", "relationship_type": "located_in"}'
    inputSchema:
      properties:
        from_entity_id: {type: string}
        properties: {description: 'For connects_to: one_way, distance_m, via (direct, door, lift, window).', type: object}
        relationship_type:
          enum: [located_in, part_of, connects_to, controls, manages, monitors, automates, triggered_by, documented_by,
            procedure_for, controlled_by_app, has_blob]
          type: string
        to_entity_id: {type: string}
      required: [from_entity_id, to_entity_id, relationship_type]
      type: object
  find_device_controls:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Lists a device''s controls as recorded, or a robot''s live values; operates nothing. Example:
      {"device_name": "bench lamp"}'
    inputSchema:
      properties:
        device_name: {type: string}
      required: [device_name]
      type: object
  find_place:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Gives a place''s pose; with no place, where the robots are. Example: {"place": "kitchen"}'
    inputSchema:
      properties:
        place: {type: string}
        robot: {description: Fails unless on its level., type: string}
      type: object
  find_procedures:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Lists procedures with their steps. Example: {"category": "safety", "related_to": "Tello"}'
    inputSchema:
      properties:
        category: {type: string}
        related_to: {description: An entity., type: string}
      type: object
  get_devices_in_room:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Lists the devices and robots in a room, robots live. Example: {"room_name": "kitchen"}'
    inputSchema:
      properties:
        room_name: {type: string}
      required: [room_name]
      type: object
  get_entity:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Returns an entity, its relationships and any picture. Every tool takes a name for an id. Example:
      {"entity_id": "Tello"}'
    inputSchema:
      properties:
        entity_id: {type: string}
      required: [entity_id]
      type: object
  get_entity_history:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Lists an entity''s versions, newest first, even once removed. Example: {"entity_id": "bench lamp"}'
    inputSchema:
      properties:
        before: {description: 'A version, for paging.', type: string}
        entity_id: {type: string}
        limit: {description: Default 50., maximum: 500, minimum: 1, type: integer}
      required: [entity_id]
      type: object
  get_room_connections:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Finds the shortest path between rooms, empty if none. With no to_room, lists the exits. Example:
      {"from_room": "dock", "to_room": "kitchen"}'
    inputSchema:
      properties:
        from_room: {type: string}
        to_room: {type: string}
      required: [from_room]
      type: object
  mark_place:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Names the spot where a robot stands, or moves that place there. Example: {"name": "Window seat",
      "robot": "base"}'
    inputSchema:
      properties:
        name: {maxLength: 255, type: string}
        robot: {type: string}
      required: [name, robot]
      type: object
  monitor_device:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Waits for changes of a device or robot, live ones too, and returns them. Example: {"device_name":
      "bench lamp", "seconds": 1}'
    inputSchema:
      properties:
        device_name: {type: string}
        max_updates: {description: Default 20., maximum: 100, minimum: 1, type: integer}
        seconds: {description: Default 30., maximum: 600, minimum: 1, type: integer}
      required: [device_name]
      type: object
  remove_entity:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: 'Removes an entity with its relationships, manuals and images. Example: {"entity_id": "Workshop"}'
    inputSchema:
      properties:
        entity_id: {type: string}
        expected_version: {description: Fails unless this is current., type: string}
      required: [entity_id]
      type: object
  remove_relationship:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: 'Removes a relationship, by id or by ends and type. Example: {"from_entity_id": "bench lamp", "to_entity_id":
      "lab", "relationship_type": "located_in"}'
    inputSchema:
      properties:
        from_entity_id: {type: string}
        relationship_id: {type: string}
        relationship_type:
          enum: [located_in, part_of, connects_to, controls, manages, monitors, automates, triggered_by, documented_by,
            procedure_for, controlled_by_app, has_blob]
          type: string
        to_entity_id: {type: string}
      type: object
  search_entities:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Searches names and content for plain words. Example: {"query": "charger", "entity_types": ["device"]}'
    inputSchema:
      properties:
        entity_types:
          items:
            enum: [home, room, device, robot, zone, door, window, procedure, manual, note, schedule, automation,
              app]
            type: string
          type: array
        limit: {description: Default 10., maximum: 100, minimum: 1, type: integer}
        query: {maxLength: 1000, type: string}
      required: [query]
      type: object
  update_entity:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Makes a new version of an entity. Example: {"entity_id": "bench lamp", "updates": {"content":
      {"colour": "warm"}}}'
    inputSchema:
      properties:
        entity_id: {type: string}
        expected_version: {description: Fails unless this is current., type: string}
        updates:
          properties:
            allowed_callers:
              description: 'Only these keys and admins see it; null: all.'
              items: {type: string}
              type: array
            content: {description: Merged by key; null removes one., type: object}
            name: {type: string}
            source_type:
              enum: [homekit, matter, manual, imported, generated]
              type: string
          type: object
      required: [entity_id, updates]
      type: object
