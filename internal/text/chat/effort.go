package chat

import (
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// allEfforts are the values of reasoning_effort, from the least.
var allEfforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// detectEfforts returns the levels that the model has.
func (t *Template) detectEfforts(source string) []string {
	if t.dialect.Harmony { // its template prints any word, and the model was trained on these
		return []string{"low", "medium", "high"}
	}
	const unknown = "unknown"
	prompts := map[string]string{} // empty where the template refuses
	for _, effort := range append(slices.Clone(allEfforts), unknown) {
		variables := effortVariables(effort)
		variables["messages"] = jinja.NewList([]jinja.Value{newMessage("user", "a")})
		prompts[effort], _ = t.run(variables, Conversation{}, 0)
	}
	efforts := slices.DeleteFunc(slices.Clone(allEfforts), func(effort string) bool { return prompts[effort] == "" })

	// A template may know some levels, and take any other word for a default.
	isDefault := func(effort string) bool { return prompts[effort] == prompts[unknown] }
	lowest := slices.IndexFunc(efforts, func(effort string) bool { return effort != "none" && !isDefault(effort) })
	if lowest < 0 {
		return efforts
	}
	// GLM-5.3's names that level, which is its highest. DeepSeek V4's leaves it unnamed, below all others.
	defaults := efforts[:lowest]
	isNamedDefault := func(effort string) bool { return isDefault(effort) && strings.Contains(source, "'"+effort+"'") }
	if i := slices.IndexFunc(efforts, isNamedDefault); i >= 0 {
		defaults = efforts[i : i+1]
	}
	return slices.DeleteFunc(slices.Clone(efforts), func(effort string) bool { return isDefault(effort) && !slices.Contains(defaults, effort) })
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
