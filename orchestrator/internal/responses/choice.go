package responses

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// reference names a tool in a tool_choice.
type reference struct {
	Type      string `json:"type"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

// choose reads a tool_choice, and sets which tools are offered.
func (b *toolbox) choose(encoded dialect.Span) (*client.ToolChoice, error) {
	b.offered = b.tools
	if encoded.IsNull() || encoded.IsString() {
		mode := client.ToolsAuto
		err := encoded.Decode("tool_choice", &mode)
		b.choice = mode
		return &client.ToolChoice{Mode: mode}, err
	}
	var choice struct {
		Type      string      `json:"type"`
		Namespace string      `json:"namespace"`
		Name      string      `json:"name"`
		Mode      string      `json:"mode"`
		Tools     []reference `json:"tools"`
	}
	if err := encoded.Decode("tool_choice", &choice); err != nil {
		return nil, err
	}
	switch choice.Type {
	case "function", "custom":
		named := reference{Type: choice.Type, Namespace: choice.Namespace, Name: choice.Name}
		found, err := b.find("tool_choice", named)
		if err != nil {
			return nil, err
		}
		b.choice = named
		return &client.ToolChoice{Mode: client.ToolsRequired, Function: found[0].functionName()}, nil
	case "allowed_tools":
		mode := cmp.Or(choice.Mode, client.ToolsAuto)
		b.choice = object{"type": choice.Type, "mode": mode, "tools": append([]reference{}, choice.Tools...)}
		err := oneOf("tool_choice.mode", mode, client.ToolsAuto, client.ToolsRequired)
		return &client.ToolChoice{Mode: mode}, cmp.Or(err, b.allow(choice.Tools))
	}
	return nil, client.ErrInvalidJob.Withf(
		"tool_choice has the type %.40q, and only function, custom and allowed_tools are supported", choice.Type)
}

// allow offers only some of the tools.
func (b *toolbox) allow(references []reference) error {
	if len(references) > wire.MaxTools {
		return client.ErrInvalidJob.Withf("tool_choice.tools has %d entries, and the limit is %d", len(references), wire.MaxTools)
	}
	isAllowed := map[*tool]bool{}
	for i, r := range references {
		found, err := b.find(fmt.Sprintf("tool_choice.tools[%d]", i), r)
		isHosted := !slices.Contains([]string{"", "function", "custom", "namespace"}, r.Type) // and so has its warning
		if err != nil && !isHosted {
			return err
		}
		for _, t := range found {
			isAllowed[t] = true
		}
	}
	b.offered = slices.DeleteFunc(slices.Clone(b.tools), func(t *tool) bool { return !isAllowed[t] })
	return nil
}

// find returns a namespace's tools, or one tool. The specification does not say how to name a tool in a namespace, so
// "namespace.name" will do, and so will the name alone if no other tool has it.
func (b *toolbox) find(path string, r reference) (found []*tool, err error) {
	for _, t := range b.tools {
		switch {
		case r.Type == "namespace" && t.namespace.Name == r.Name && r.Name != "":
			found = append(found, t)
		case r.Type != t.Type:
		case r.Name == t.Name && r.Namespace == t.namespace.Name, r.Name == t.namespace.Name+"."+t.Name:
			return []*tool{t}, nil
		case r.Name == t.Name && r.Namespace == "":
			found = append(found, t)
		}
	}
	if len(found) == 0 {
		return nil, client.ErrInvalidJob.Withf("%s names the %.40s %.80q, which is not in tools", path, cmp.Or(r.Type, "tool"), r.Name)
	}
	if len(found) > 1 && r.Type != "namespace" {
		return nil, client.ErrInvalidJob.Withf("%s names %.80q, which several namespaces have: give the namespace too", path, r.Name)
	}
	return found, nil
}
