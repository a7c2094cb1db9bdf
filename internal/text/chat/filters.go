package chat

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// The library's filters cannot be replaced, so compile renames those that differ from Jinja's with ownFilterPrefix.
const (
	ownFilterPrefix  = "python_"
	ownFilterPattern = `\|\s*(?:(?:tojson|dictsort|string)\b|sort\([\w\s=,]*attribute\b|map\(\s*(?:` + stringPattern + `))`
)

// addFilters adds the renamed filters, and the meter's own, to a template's variables.
func (m *meter) addFilters(variables map[string]jinja.Value) map[string]jinja.Value {
	for name, filter := range map[string]function{
		"tojson": m.toJSON, "dictsort": dictSort, "string": m.toString, "map": m.mapFilter, "item": m.item, "print": m.print,
		"measure": m.measure, "step": m.step, "enter": m.enter, "leave": m.leave, "left": m.leftFactor, "right": m.rightFactor,
		"sort": sortByAttribute, "split": m.split, "scan": scan, "answer": newAnswerFinder(),
	} {
		variables[ownFilterPrefix+name] = jinja.NewCallable(name, filter)
	}
	variables["range"] = jinja.NewCallable("range", m.makeRange)
	return variables
}

// toString is Python's str, which also prints every {{ value }}.
func (m *meter) toString(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	switch {
	case args[0].IsString():
		return args[0], nil
	case args[0].IsUndefined() || args[0].IsCallable() && !isHugeNumber(args[0]):
		return jinja.NewString(""), nil
	}
	w := jsonWriter{comma: ", ", colon: ": ", python: true, meter: m}
	return w.write(args[0])
}

// item is x[key]. Only a number indexes a list or a string.
func (m *meter) item(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(args) != 2 {
		return jinja.Undefined(), errors.New("a subscript takes one key")
	}
	value, found := jinja.Undefined(), false
	switch x, key := args[0], args[1]; {
	case x.IsDict():
		name, _ := m.toString(args[1:], nil) // the library's dictionaries have only strings as keys
		value, found = x.AsDict().Get(name.AsString())
	case key.IsBool():
		index := map[bool]int64{false: 0, true: 1}[key.IsTruthy()]
		return m.item([]jinja.Value{x, jinja.NewInt(index)}, nil)
	case key.IsFloat():
		return value, fmt.Errorf("the index %s is no integer", key)
	case x.IsList() && key.IsInt():
		value, found = at(x.AsList().Items, key.AsInt())
	case x.IsString() && key.IsInt():
		if err := m.spend(len(x.AsString())); err != nil {
			return value, err
		}
		letter, ok := at([]rune(x.AsString()), key.AsInt())
		value, found = jinja.NewString(string(letter)), ok
	}
	if !found {
		return jinja.Undefined(), nil
	}
	return value, nil
}

// split is text.split(separator, most), which cuts at most that many times.
func (m *meter) split(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(args) != 3 || !args[0].IsString() || !args[1].IsString() || !args[2].IsInt() {
		return jinja.Undefined(), errors.New("split with a count is supported only for a text, a separator and an integer")
	}
	text, count := args[0].AsString(), -1
	if most := args[2].AsInt(); most >= 0 {
		count = int(min(most, int64(len(text)))) + 1
	}
	var parts []jinja.Value
	for _, part := range strings.SplitN(text, args[1].AsString(), count) {
		parts = append(parts, jinja.NewString(part))
	}
	return jinja.NewList(parts), m.spend(len(text))
}

// at counts a negative index from the end.
func at[T any](items []T, i int64) (item T, ok bool) {
	if i < 0 {
		i += int64(len(items))
	}
	if i < 0 || i >= int64(len(items)) {
		return item, false
	}
	return items[i], true
}

// dictSort ignores the case of keys unless it is told otherwise.
func dictSort(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	if len(args) > 1 || kwargs["by"].IsString() && kwargs["by"].AsString() != "key" {
		return jinja.Undefined(), errors.New("dictsort is supported only by key, and with named arguments")
	}
	if !args[0].IsDict() {
		return jinja.NewList(nil), nil
	}
	compare := func(a, b string) int {
		if !kwargs["case_sensitive"].IsTruthy() {
			a, b = strings.ToLower(a), strings.ToLower(b)
		}
		if kwargs["reverse"].IsTruthy() {
			a, b = b, a
		}
		return strings.Compare(a, b)
	}
	var pairs []jinja.Value
	for _, key := range slices.SortedStableFunc(slices.Values(args[0].AsDict().Keys), compare) {
		pairs = append(pairs, jinja.NewList([]jinja.Value{jinja.NewString(key), args[0].AsDict().Data[key]}))
	}
	return jinja.NewList(pairs), nil
}

// sortByAttribute is sort with an attribute, which the library would ignore.
func sortByAttribute(args []jinja.Value, kwargs map[string]jinja.Value) (_ jinja.Value, err error) {
	if len(args) > 1 || !kwargs["attribute"].IsString() {
		return jinja.Undefined(), errors.New("sort is supported only with the name of an attribute, and with named arguments")
	}
	sorted := slices.SortedStableFunc(slices.Values(items(args[0])), func(x, y jinja.Value) int {
		if kwargs["reverse"].IsTruthy() {
			x, y = y, x
		}
		switch a, b := field(x, kwargs["attribute"].AsString()), field(y, kwargs["attribute"].AsString()); {
		case a.IsInt() && b.IsInt():
			return cmp.Compare(a.AsInt(), b.AsInt())
		case !a.IsString() || !b.IsString():
			err = errors.New("sort is supported only by an attribute that is always a text, or always an integer")
			return 0
		case kwargs["case_sensitive"].IsTruthy():
			return strings.Compare(a.AsString(), b.AsString())
		default:
			return strings.Compare(strings.ToLower(a.AsString()), strings.ToLower(b.AsString()))
		}
	})
	return jinja.NewList(sorted), err
}

var filterName = regexp.MustCompile(`^\w+$`)

// mapFilter is map with the name of a filter, which the library would not apply. Only a template can reach its filters.
func (m *meter) mapFilter(args []jinja.Value, kwargs map[string]jinja.Value) (jinja.Value, error) {
	if len(args) != 2 || len(kwargs) > 0 || !filterName.MatchString(args[1].AsString()) {
		return jinja.Undefined(), errors.New("map is supported only with an attribute, or a filter without arguments")
	}
	const compileSteps = 32
	if err := m.spend(compileSteps * stepWork); err != nil {
		return jinja.Undefined(), err
	}
	loop, err := compile(fmt.Sprintf("{%% for item in items %%}{{ keep(item | %s) }}{%% endfor %%}", args[1].AsString()))
	if err != nil {
		return jinja.Undefined(), err
	}
	var mapped []jinja.Value
	keep := jinja.NewCallable("keep", func(kept []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		mapped = append(mapped, kept[0])
		return jinja.Undefined(), nil
	})
	_, err = loop.RenderValues(m.addFilters(map[string]jinja.Value{"items": args[0], "keep": keep}))
	return jinja.NewList(mapped), err
}
