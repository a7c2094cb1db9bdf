package responses

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// maxNameBytes bounds the name of a tool, and of a namespace.
const maxNameBytes = 256

// definition is an entry of a request's tools.
type definition struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
	Strict      bool            `json:"strict"`
	Format      *inputFormat    `json:"format"`
	Tools       []dialect.Span  `json:"tools"`
}

// tool is a function or a custom tool. To the model, both are functions.
type tool struct {
	definition
	path      string      // in the request
	namespace *definition // the zero value for a tool that has none
}

func (t *tool) functionName() string { return functionName(t.namespace.Name, t.Name) }

// functionName is a tool's name for the model, which knows no namespaces. "functions" is the default one.
func functionName(namespace, name string) string {
	if namespace == "" || namespace == "functions" {
		return name
	}
	return namespace + "__" + name
}

// toolbox has a request's tools.
type toolbox struct {
	request   *dialect.Request
	tools     []*tool
	index     map[string]int // of tools, by the name of the function
	offered   []*tool        // in the order of the job's
	choice    any            // as the response repeats it
	sizeBytes int            // of all definitions
}

// add reads a list of tools, and returns those that it took, as a response lists them. A tool that is defined again is
// replaced.
func (b *toolbox) add(path string, definitions []dialect.Span) (listed []object, err error) {
	for _, encoded := range definitions {
		b.sizeBytes += len(encoded)
	}
	return b.addTo(&definition{}, path, definitions)
}

func (b *toolbox) addTo(namespace *definition, listPath string, definitions []dialect.Span) (listed []object, err error) {
	listed = []object{}
	for i, encoded := range definitions {
		t := &tool{path: fmt.Sprintf("%s[%d]", listPath, i), namespace: namespace}
		if err := encoded.Decode(t.path, &t.definition); err != nil {
			return nil, err
		}
		members := t.Tools
		t.Tools = nil // they share memory with the body
		entry := object{"type": t.Type, "name": t.Name, "description": t.Description}
		switch {
		case t.Type == "":
			err = client.ErrInvalidJob.Withf("%s.type is missing", t.path)
		case t.Type != "function" && t.Type != "custom" && t.Type != "namespace":
			b.request.Warn("%s is not offered to the model: the type %.40q is not supported", t.path, t.Type)
			continue
		case t.Name == "" || len(t.Name) > maxNameBytes:
			err = client.ErrInvalidJob.Withf("%s.name must have 1 to %d bytes (found %d)", t.path, maxNameBytes, len(t.Name))
		case t.Type == "namespace" && namespace.Name != "":
			err = client.ErrInvalidJob.Withf("%s is a namespace within a namespace, which is not allowed", t.path)
		case t.Type == "namespace":
			entry["tools"], err = b.addTo(&t.definition, t.path+".tools", members)
		case t.Type == "custom":
			entry["format"] = cmp.Or(t.Format, &inputFormat{Type: "text"})
			err = cmp.Or(t.Format.check(t.path+".format", b.request), b.put(t))
		default:
			// Without "strict", the specification lets a server fall back on false, if the response says so.
			entry["parameters"], entry["strict"] = t.Parameters, t.Strict
			err = b.put(t)
		}
		if err != nil {
			return nil, err
		}
		listed = append(listed, entry)
	}
	return listed, nil
}

func (b *toolbox) put(t *tool) error {
	t.Parameters = wire.NullToNil(t.Parameters)
	i, isTaken := b.index[t.functionName()]
	switch {
	case t.Parameters != nil && t.Parameters[0] != '{':
		return client.ErrInvalidJob.Withf("%s.parameters must be an object", t.path)
	case isTaken && b.tools[i].namespace.Name != t.namespace.Name:
		return client.ErrInvalidJob.Withf("%s has the same name for the model as %s: %q", t.path, b.tools[i].path, t.functionName())
	case isTaken:
		b.tools[i] = t
	case len(b.tools) == wire.MaxTools:
		return client.ErrInvalidJob.Withf("tools has more than %d tools, which is the limit", wire.MaxTools)
	default:
		b.index[t.functionName()] = len(b.tools)
		b.tools = append(b.tools, t)
	}
	return nil
}

// called returns the tool of a call. A name that the model made up stands for a function.
func (b *toolbox) called(name string) *tool {
	if i, ok := b.index[name]; ok {
		return b.tools[i]
	}
	return &tool{definition: definition{Type: "function", Name: name}, namespace: &definition{}}
}

// offer gives the job the tools that tool_choice allows, and its choice among them.
func (b *toolbox) offer(job *client.Job, choice dialect.Span) (err error) {
	job.ToolChoice, err = b.choose(choice)
	if err != nil {
		return err
	}
	var tools dialect.Tools
	isDescribed := map[*definition]bool{}
	for _, t := range b.offered {
		f := dialect.Function{Name: t.functionName(), Description: t.Description, Parameters: t.Parameters, Strict: t.Strict}
		if t.Type == "custom" {
			f.Parameters, f.Strict = t.Format.parameters(), false
		} else if f.Parameters == nil {
			f.Parameters = json.RawMessage(`{"type":"object","properties":{}}`)
		}
		// A namespace's description may be pages long, so only its first tool has it.
		if t.namespace.Description != "" && !isDescribed[t.namespace] {
			isDescribed[t.namespace] = true
			f.Description = strings.TrimSpace(f.Description + "\n\nAbout the tools of " + t.namespace.Name + ": " + t.namespace.Description)
		}
		tools.Add(f, t.path)
	}
	flat, atPlace := dialect.Names{"tools[].function": "tools[]"}, tools.Renamer()
	b.request.Rename = func(message string) string { return atPlace(flat.Rename(message)) }
	job.Tools = tools.JSON()
	return nil
}
