package calibrate

import (
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/graph/community"
	"gonum.org/v1/gonum/graph/simple"

	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/trace"
)

// Clusters groups each layer's experts by Louvain's method, on a graph whose
// edges count the tokens that chose both of two experts.
func Clusters(t *trace.Trace) profile.Clusters {
	clusters := make(profile.Clusters, t.Layers)
	for layer := range clusters {
		for _, nodes := range community.Modularize(coactivation(t, layer), 1, rand.NewPCG(1, 1)).Communities() {
			var experts []int
			for _, node := range nodes {
				experts = append(experts, int(node.ID()))
			}
			slices.Sort(experts)
			if len(experts) > 0 {
				clusters[layer] = append(clusters[layer], experts)
			}
		}
		slices.SortFunc(clusters[layer], slices.Compare)
	}
	return clusters
}

func coactivation(t *trace.Trace, layer int) *simple.WeightedUndirectedGraph {
	together := make([]float64, t.Experts*t.Experts)
	for _, token := range t.Tokens {
		for chosen := range slices.Chunk(token.Keys, t.TopK) {
			if int(chosen[0])/t.Experts != layer {
				continue
			}
			for _, a := range chosen {
				for _, b := range chosen {
					together[int(a)%t.Experts*t.Experts+int(b)%t.Experts]++
				}
			}
		}
	}
	graph := simple.NewWeightedUndirectedGraph(0, 0)
	for a := range t.Experts {
		graph.AddNode(simple.Node(a))
		for b := range a {
			if tokens := together[a*t.Experts+b]; tokens > 0 {
				graph.SetWeightedEdge(graph.NewWeightedEdge(simple.Node(a), simple.Node(b), tokens))
			}
		}
	}
	return graph
}
