package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator"
)

func expectedFlags(flags *pflag.FlagSet, c *orchestrator.Config) {
	flags.Var((*expectedModels)(&c.ExpectedModels), "expect-model",
		"a model whose workers start on demand, as NAME, NAME=see, NAME=embed or NAME=rerank; repeat it for several")
	flags.Var(duration(&c.ColdStartTimeout, c.ColdStartTimeout).nonZero(), "cold-start-timeout",
		"fail a job that has waited this long for the workers of an expected model, or for --layers auto")
}

// expectedModels is --expect-model NAME[=ABILITY], given any number of times.
type expectedModels []client.Model

func (l *expectedModels) Type() string             { return "name" }
func (l *expectedModels) String() string           { return strings.Join(l.GetSlice(), ", ") }
func (l *expectedModels) Append(text string) error { return l.Set(text) }

func (l *expectedModels) GetSlice() (texts []string) {
	for _, m := range *l {
		texts = append(texts, m.Name+"="+string(m.Abilities[len(m.Abilities)-1]))
	}
	return texts
}

func (l *expectedModels) Replace(texts []string) (err error) {
	*l = nil
	for _, text := range texts {
		err = errors.Join(err, l.Set(text))
	}
	return err
}

func (l *expectedModels) Set(text string) error {
	name, word, hasAbility := strings.Cut(text, "=")
	model := client.Model{Name: name}
	switch ability := client.Ability(word); {
	case !hasAbility || ability == client.Generate:
		model.Abilities = []client.Ability{client.Generate}
	case ability == client.See:
		model.Abilities = []client.Ability{client.Generate, client.See}
	case ability == client.Embed || ability == client.Rerank:
		model.Abilities = []client.Ability{ability}
	default:
		return errors.New("use NAME, or NAME= and one of generate, see, embed and rerank")
	}
	if err := checkModelName(name); err != nil {
		return err
	}
	if slices.ContainsFunc(*l, func(other client.Model) bool { return other.Name == name }) {
		return fmt.Errorf("two models have the name %s", name)
	}
	if len(*l) == wire.MaxModels {
		return fmt.Errorf("at most %d models can be expected", wire.MaxModels)
	}
	*l = append(*l, model)
	return nil
}
