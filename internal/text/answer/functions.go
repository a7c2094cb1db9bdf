package answer

import (
	"bytes"
	"encoding/json"

	"github.com/sluice/sluice/internal/text/constrain"
)

// functions are those of a job. Most answers call none, so they are read late.
type functions struct {
	read       func() map[string]json.RawMessage
	schemas    map[string]json.RawMessage
	parameters map[string]*constrain.Parameters
}

func (f *functions) all() map[string]json.RawMessage {
	if f.schemas == nil {
		f.schemas, f.parameters = f.read(), map[string]*constrain.Parameters{}
	}
	return f.schemas
}

func (f *functions) has(name string) bool {
	_, found := f.all()[name]
	return found
}

// parametersOf returns a function's parameters. An unknown function declares none.
func (f *functions) parametersOf(name string) *constrain.Parameters {
	if !f.has(name) {
		name = ""
	}
	if f.parameters[name] == nil {
		f.parameters[name] = constrain.NewParameters(f.schemas[name])
	}
	return f.parameters[name]
}

// fitting returns the one function that the start of some arguments can be meant for, to judge by its first key. It returns "" if
// there is none, or more than one.
func (f *functions) fitting(arguments []byte) (name string) {
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	_, _ = decoder.Token() // the brace
	token, _ := decoder.Token()
	key, hasKey := token.(string)
	if !hasKey {
		return ""
	}
	for candidate := range f.all() {
		if len(f.all()) > 1 && len(f.parametersOf(candidate).Types(key)) == 0 {
			continue
		}
		if name != "" {
			return ""
		}
		name = candidate
	}
	return name
}
