site:
  add_device_image:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Adds a picture to a device or a robot; get_entity returns it. Example: {"device_id": "bench lamp",
      "image_data": "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=", "caption": "The switch"}'
    inputSchema:
      additionalProperties: false
      properties:
        caption:
          type: [string, 'null']
        device_id: {description: Its id or name., type: string}
        image_data: {description: 'A PNG, JPEG, GIF or WebP of up to 10 MiB, in base64.', type: string}
      required: [device_id, image_data]
      type: object
  add_device_manual:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Adds a manual to a device or a robot. Example: {"device_id": "bench lamp", "title": "Lamp manual",
      "content": "Hold the switch to dim."}'
    inputSchema:
      additionalProperties: false
      properties:
        content: {description: Up to 1 MiB., type: string}
        device_id: {description: Its id or name., type: string}
        format:
          description: Default markdown.
          type: [string, 'null']
        title: {type: string}
      required: [device_id, title, content]
      type: object
  create_entity:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Adds an entity. A robot needs the property "robot", its name in the fleet. A lift is a door. Example:
      {"entity_type": "room", "name": "Workshop", "properties": {"area_m2": 18}}'
    inputSchema:
      additionalProperties: false
      properties:
        allowed_callers:
          description: Hides it from all but these keys, and admins.
          items: {type: string}
          type: [array, 'null']
        entity_type:
          enum: [home, room, device, robot, zone, door, window, procedure, manual, note, schedule, automation, app]
          type: string
        name: {maxLength: 255, minLength: 1, type: string}
        properties:
          additionalProperties: true
          description: Anything worth knowing; it becomes the entity's content.
          type: [object, 'null']
      required: [entity_type, name]
      type: object
  create_procedure:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Writes down how something is done. Example: {"title": "Change the bulb", "steps": ["Unplug it",
      "Swap the bulb"], "category": "maintenance", "related_entities": ["bench lamp"]}'
    inputSchema:
      additionalProperties: false
      properties:
        category: {type: string}
        related_entities:
          description: Ids or names of the devices, robots and homes that it is for.
          items: {type: string}
          type: [array, 'null']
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
    description: 'Relates two entities. A doorway is two connects_to, from the door to each room. A robot that is
      located_in a room leaves its last one. Example: {"from_entity_id": "Tumbller", "to_entity_id": "kitchen",
      "relationship_type": "located_in"}'
    inputSchema:
      additionalProperties: false
      properties:
        from_entity_id: {description: An id or a name., type: string}
        properties:
          additionalProperties: true
          description: 'For connects_to: one_way (boolean), distance_m, and via (direct, door, lift or window).'
          type: [object, 'null']
        relationship_type:
          enum: [located_in, part_of, connects_to, controls, manages, monitors, automates, triggered_by, documented_by,
            procedure_for, controlled_by_app, has_blob]
          type: string
        to_entity_id: {description: An id or a name., type: string}
      required: [from_entity_id, to_entity_id, relationship_type]
      type: object
  find_device_controls:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Lists what can be read and set on a device, as the map last recorded it. It operates nothing.
      Example: {"device_name": "bench lamp"}'
    inputSchema:
      additionalProperties: false
      properties:
        device_name: {description: Its name or id., type: string}
      required: [device_name]
      type: object
  find_procedures:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Lists procedures, each with its steps. Example: {"category": "safety", "related_to": "Tello"}'
    inputSchema:
      additionalProperties: false
      properties:
        category:
          description: Only those of this category.
          type: [string, 'null']
        related_to:
          description: Only those for the entity with this name or id.
          type: [string, 'null']
      type: object
  get_devices_in_room:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Lists the devices and robots in a room. Example: {"room_name": "kitchen"}'
    inputSchema:
      additionalProperties: false
      properties:
        room_name: {description: Its name or id., type: string}
      required: [room_name]
      type: object
  get_entity:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Returns an entity with its relationships; an image also comes as a picture. Example: {"entity_id":
      "Tello"}'
    inputSchema:
      additionalProperties: false
      properties:
        entity_id: {description: Its id or name., type: string}
      required: [entity_id]
      type: object
  get_entity_history:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Lists an entity''s versions, newest first, each with its author; also of one that was removed.
      Example: {"entity_id": "bench lamp"}'
    inputSchema:
      additionalProperties: false
      properties:
        before:
          description: Only versions before this one, for the next page.
          type: [string, 'null']
        entity_id: {description: Its id or name., type: string}
        limit:
          default: null
          description: Default 50.
          format: uint32
          maximum: 500
          minimum: 1
          type: [integer, 'null']
      required: [entity_id]
      type: object
  get_room_connections:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Finds the shortest way between two rooms, through doors and lifts; the path is empty if there
      is none. With no to_room, lists the ways out of a room. Example: {"from_room": "dock", "to_room": "kitchen"}'
    inputSchema:
      additionalProperties: false
      properties:
        from_room: {description: A room's name or id., type: string}
        to_room:
          description: A room's name or id.
          type: [string, 'null']
      required: [from_room]
      type: object
  monitor_device:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Waits for changes of a device or a robot in the map, such as a new value or room. Each comes as
      progress, and all of them in the result. Example: {"device_name": "bench lamp", "seconds": 1}'
    inputSchema:
      additionalProperties: false
      properties:
        device_name: {description: Its name or id., type: string}
        max_updates:
          default: null
          description: Returns as soon as it has so many. Default 20.
          format: uint32
          maximum: 100
          minimum: 1
          type: [integer, 'null']
        seconds:
          default: null
          description: How long to wait. Default 30.
          format: uint32
          maximum: 600
          minimum: 1
          type: [integer, 'null']
      required: [device_name]
      type: object
  remove_entity:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: 'Removes an entity, with its relationships, manuals and images. Its history stays. Example: {"entity_id":
      "Workshop"}'
    inputSchema:
      additionalProperties: false
      properties:
        entity_id: {description: Its id or name., type: string}
        expected_version:
          description: The version that you read. If someone has changed it since, nothing is done.
          type: [string, 'null']
      required: [entity_id]
      type: object
  remove_relationship:
    annotations: {destructiveHint: true, openWorldHint: false, readOnlyHint: false}
    description: 'Removes a relationship, named by its id or by its ends and type. Example: {"from_entity_id": "bench
      lamp", "to_entity_id": "lab", "relationship_type": "located_in"}'
    inputSchema:
      additionalProperties: false
      properties:
        from_entity_id:
          type: [string, 'null']
        relationship_id:
          description: As get_entity gives it.
          type: [string, 'null']
        relationship_type:
          enum: [located_in, part_of, connects_to, controls, manages, monitors, automates, triggered_by, documented_by,
            procedure_for, controlled_by_app, has_blob, null]
          type: [string, 'null']
        to_entity_id:
          type: [string, 'null']
      type: object
  search_entities:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: true}
    description: 'Searches names and content for words, best first. Example: {"query": "charger", "entity_types":
      ["device"]}'
    inputSchema:
      additionalProperties: false
      properties:
        entity_types:
          description: Only entities of these types.
          items:
            enum: [home, room, device, robot, zone, door, window, procedure, manual, note, schedule, automation,
              app]
            type: string
          type: [array, 'null']
        limit:
          default: null
          description: Default 10.
          format: uint32
          maximum: 100
          minimum: 1
          type: [integer, 'null']
        query: {description: Plain words; nothing in them is an operator., maxLength: 1000, minLength: 1, type: string}
      required: [query]
      type: object
  update_entity:
    annotations: {destructiveHint: false, openWorldHint: false, readOnlyHint: false}
    description: 'Makes a new version of an entity. Example: {"entity_id": "bench lamp", "updates": {"content":
      {"colour": "warm"}}}'
    inputSchema:
      additionalProperties: false
      properties:
        entity_id: {description: Its id or name., type: string}
        expected_version:
          description: The version that you read. If someone has changed it since, nothing is done.
          type: [string, 'null']
        updates:
          additionalProperties: false
          properties:
            allowed_callers:
              default: null
              description: Hides it from all but these keys, and admins; null shows it to all.
              items: {type: string}
              type: [array, 'null']
            content:
              additionalProperties: true
              description: Each key replaces the one in the content; null removes it.
              type: [object, 'null']
            name:
              type: [string, 'null']
            source_type:
              enum: [homekit, matter, manual, imported, generated, null]
              type: [string, 'null']
          type: object
      required: [entity_id, updates]
      type: object
