package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/vision"
)

// visionFlags say whether and how a model takes images.
type visionFlags struct {
	mode    string
	options vision.Options
}

func (f *visionFlags) register(flags *pflag.FlagSet) {
	defer imageGroup.open(flags)()
	flags.Var(choice(&f.mode, node.VisionAuto, node.VisionOn, node.VisionOff), "vision",
		"take images, if the model has an mmproj file; auto does unless they would take over a third of --memory")
	flags.Var(count(&f.options.MostRows, 1<<16), "image-max-tokens",
		fmt.Sprintf("scale down an image that would take more tokens than this, with a warning (default: %d)", vision.DefaultMostRows))
}
