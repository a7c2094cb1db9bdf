// Package cuda is the device that runs kernels/cuda on an NVIDIA GPU. Operations are queued on one stream,
// and only those that return values wait for it.
//
// Results have the bits of package cpu's, but for attention over more than one span of positions.
// Only a build with the tag "cuda" can open a GPU.
package cuda
