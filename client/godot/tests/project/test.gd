extends SceneTree
## What the tests share. The first argument names the function to run, and the others are its arguments.

var has_failed := false


func _initialize() -> void:
	await process_frame
	var arguments := OS.get_cmdline_user_args()
	var result: Dictionary = await callv(arguments[0], Array(arguments.slice(1)))
	print(JSON.stringify(result))
	quit(int(has_failed))


func check(is_true: bool, what: String) -> void:
	if not is_true:
		printerr("not true: ", what)
		has_failed = true


func check_equal(found: Variant, wanted: Variant) -> void:
	check(typeof(found) == typeof(wanted) and found == wanted, "%s == %s" % [found, wanted])


## The script that runs the tests limits their time.
func until(condition: Callable) -> void:
	while not condition.call():
		await process_frame


## An array that gains the arguments of each emission of `source`.
func record(source: Signal) -> Array[Array]:
	var emissions: Array[Array] = []
	source.connect(func(...arguments: Array) -> void: emissions.append(arguments))
	return emissions
