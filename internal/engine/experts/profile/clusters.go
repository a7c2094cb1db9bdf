package profile

import "github.com/sluice/sluice/internal/host/wholefile"

const clustersFormat = "sluice-expert-clusters"

// Clusters are, by layer, groups of experts that tend to be chosen together.
// Each expert of a layer is in one group.
type Clusters [][][]int

// Unclustered puts all of each layer's experts in one group, in the model's order.
func Unclustered(layers, experts int) Clusters {
	all := make([]int, experts)
	for i := range all {
		all[i] = i
	}
	clusters := make(Clusters, layers)
	for layer := range clusters {
		clusters[layer] = [][]int{all}
	}
	return clusters
}

// Save replaces the file at path.
func (c Clusters) Save(path string, model Model) error {
	return save(path, wholefile.Public, clustersFormat, model, c)
}

// LoadClusters reads what [Clusters.Save] wrote for the same model.
func LoadClusters(path string, model Model) (Clusters, error) {
	c, err := load[Clusters](path, clustersFormat, model)
	if err != nil {
		return nil, err
	}
	return *c, nil
}
