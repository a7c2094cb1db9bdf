package main

import "github.com/sluice/sluice/internal/engine/model"

// layersFlag is a worker's share of a model's layers. Empty is all of them.
type layersFlag struct {
	text      string
	selection model.Selection
}

func (f *layersFlag) String() string { return f.text }
func (f *layersFlag) Type() string   { return "range" }

func (f *layersFlag) Set(text string) (err error) {
	if *f = (layersFlag{text: text}); text != "" {
		f.selection, err = model.ParseSelection(text)
	}
	return err
}
