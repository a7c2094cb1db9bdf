package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/node"
)

const maxNameBytes = 256

// namedModel is one --model of a server.
type namedModel struct {
	name  string // empty for the model's own
	model string
}

// modelList is --model [NAME=]MODEL, given any number of times.
type modelList []namedModel

func (l *modelList) Type() string             { return "model" }
func (l *modelList) String() string           { return strings.Join(l.GetSlice(), ", ") }
func (l *modelList) Append(text string) error { return l.Set(text) }

func (l *modelList) orDefault() []namedModel {
	if len(*l) == 0 {
		return []namedModel{{model: defaultModel}}
	}
	return *l
}

func (l *modelList) GetSlice() (texts []string) {
	for _, m := range l.orDefault() {
		texts = append(texts, strings.TrimPrefix(m.name+"="+m.model, "="))
	}
	return texts
}

func (l *modelList) Replace(texts []string) (err error) {
	*l = nil
	for _, text := range texts {
		err = cmp.Or(err, l.Set(text))
	}
	return err
}

func (l *modelList) Set(text string) error {
	m, err := parseNamedModel(text)
	switch {
	case err != nil:
		return err
	case m.name != "" && slices.Contains(l.names(), m.name):
		return fmt.Errorf("two models have the name %s", m.name)
	case len(*l) == node.MaxModels:
		return fmt.Errorf("one process serves at most %d models", node.MaxModels)
	}
	*l = append(*l, m)
	return nil
}

// names lists those that were given.
func (l *modelList) names() (names []string) {
	for _, m := range *l {
		if m.name != "" {
			names = append(names, m.name)
		}
	}
	return names
}

// parseNamedModel takes a path that exists whole, even if it has an equals sign.
func parseNamedModel(text string) (namedModel, error) {
	path, _ := expandHome(text)
	name, model, isNamed := strings.Cut(text, "=")
	if _, err := os.Stat(path); err == nil || !isNamed {
		return namedModel{model: path}, nil
	}
	if name == "" || model == "" {
		return namedModel{}, errors.New("use MODEL, or NAME=MODEL")
	}
	model, err := expandHome(model)
	return namedModel{name, model}, cmp.Or(checkModelName(name), err)
}

func checkModelName(name string) error {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("a model's name must be one line of up to %d bytes", maxNameBytes)
	}
	return nil
}
