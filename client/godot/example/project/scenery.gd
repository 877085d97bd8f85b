extends Node3D
## The meshes of the level and of the entities. A body faces +X.

const TEAMS: Dictionary[String, Color] = {"Red": Color.INDIAN_RED, "Blue": Color.ROYAL_BLUE}


func build_level(side: float, walls: Array) -> void:
	_add_box(self, AABB(Vector3(0, -1, -side), Vector3(side, 1, side)), Color(0.3, 0.42, 0.3))
	for corners: Array in walls:
		_add_box(self, AABB(corners[0], Vector3.ZERO).expand(corners[1]), Color(0.72, 0.68, 0.6))


func add_body(kind: String, state: Dictionary) -> Node3D:
	var body := Node3D.new()
	var color: Color = TEAMS.get(state.get("team", ""), Color.PALE_GREEN)
	if kind == "Avatar":
		_add_box(body, AABB(Vector3(-0.4, 0, -0.4), Vector3(0.8, 1.8, 0.8)), color)
		_add_box(body, AABB(Vector3(0.4, 1.1, -0.1), Vector3(0.7, 0.2, 0.2)), Color.DIM_GRAY)
		var label := Label3D.new()
		label.text = state.name
		label.position.y = 2.3
		label.pixel_size = 0.016
		label.billboard = BaseMaterial3D.BILLBOARD_ENABLED
		body.add_child(label)
	else:
		_add_box(body, AABB(Vector3(-0.3, 0, -0.3), Vector3(0.6, 0.6, 0.6)), color)
	add_child(body)
	return body


func add_tracer(feet: Vector3, end: Vector3) -> void:
	var start := Vector3(feet.x, end.y, feet.z)
	var length := start.distance_to(end)
	if length > 1.0:
		var tracer := _add_box(self, AABB(Vector3.ZERO, Vector3(0.06, 0.06, length)), Color.YELLOW)
		tracer.look_at_from_position(start.lerp(end, 0.5), end)
		get_tree().create_timer(0.15).timeout.connect(tracer.queue_free)


func _add_box(parent: Node3D, bounds: AABB, color: Color) -> Node3D:
	var material := StandardMaterial3D.new()
	material.albedo_color = color
	var mesh := BoxMesh.new()
	mesh.size = bounds.size
	mesh.material = material
	var box := MeshInstance3D.new()
	box.mesh = mesh
	box.position = bounds.get_center()
	parent.add_child(box)
	return box
