package chat

import (
	"slices"

	"github.com/ardanlabs/jinja"
)

// allEfforts are the values of reasoning_effort, from the least.
var allEfforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// detectEfforts returns the levels that the model has.
func (t *Template) detectEfforts() []string {
	if t.dialect.Harmony { // its template prints any word, and the model was trained on these
		return []string{"low", "medium", "high"}
	}
	return slices.DeleteFunc(slices.Clone(allEfforts), func(effort string) bool {
		variables := effortVariables(effort)
		variables["messages"] = jinja.NewList([]jinja.Value{newMessage("user", "a")})
		_, err := t.run(variables, Conversation{}, 0)
		return err != nil
	})
}

// Effort returns the model's level that is nearest to the one asked for, and of two the higher. It turns reasoning off
// only if that was asked for.
func (t *Template) Effort(asked string) string {
	rank := slices.Index(allEfforts, asked)
	for distance := 0; rank >= 0 && distance < len(allEfforts); distance++ {
		for _, i := range []int{rank + distance, max(rank-distance, min(rank, 1))} {
			if i < len(allEfforts) && slices.Contains(t.efforts, allEfforts[i]) {
				return allEfforts[i]
			}
		}
	}
	return asked
}

func effortVariables(effort string) map[string]jinja.Value {
	if effort == "" {
		return map[string]jinja.Value{}
	}
	return map[string]jinja.Value{"reasoning_effort": jinja.NewString(effort), "enable_thinking": jinja.NewBool(effort != "none")}
}
