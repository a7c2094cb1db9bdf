package profile

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/host/wholefile"
)

const clustersFormat = "sluice-expert-clusters"

// Clusters are, by layer, groups of experts that tend to be chosen together.
// Each expert of a layer is in one group.
type Clusters [][][]int

// Unclustered puts all of each layer's experts in one group, in the model's order.
func Unclustered(layers, experts int) Clusters {
	return slices.Repeat(Clusters{{policy.KeyRange{End: experts}.All()}}, layers)
}

func (c Clusters) Save(path string, model Model) error {
	return save(path, wholefile.Public, clustersFormat, model, c)
}

func LoadClusters(path string, model Model) (Clusters, error) {
	return load[Clusters](path, clustersFormat, model)
}
