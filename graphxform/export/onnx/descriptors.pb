
Ù

onnx.protoonnx"‡

ModelProto

ir_version (R	irVersion#
producer_name (	RproducerName)
producer_version (	RproducerVersion&
graph (2.onnx.GraphProtoRgraph;
opset_import (2.onnx.OperatorSetIdProtoRopsetImport"F
OperatorSetIdProto
domain (	Rdomain
version (Rversion"â

GraphProto#
node (2.onnx.NodeProtoRnode
name (	Rname3
initializer (2.onnx.TensorProtoRinitializer*
input (2.onnx.ValueInfoProtoRinput,
output (2.onnx.ValueInfoProtoRoutput3

value_info (2.onnx.ValueInfoProtoR	valueInfo"≤
	NodeProto
input (	Rinput
output (	Routput
name (	Rname
op_type (	RopType2
	attribute (2.onnx.AttributeProtoR	attribute
domain (	Rdomain"»
AttributeProto
name (	Rname
f (Rf
i (Ri
s (Rs
g (2.onnx.GraphProtoRg
floats (Rfloats
ints (Rints
strings	 (Rstrings
type (Rtype"ˆ
TensorProto
dims (Rdims
	data_type (RdataType
string_data (R
stringData
name (	Rname
raw_data	 (RrawDataA
external_data (2.onnx.StringStringEntryProtoRexternalData#
data_location (RdataLocation"@
StringStringEntryProto
key (	Rkey
value (	Rvalue"I
ValueInfoProto
name (	Rname#
type (2.onnx.TypeProtoRtype"í
	TypeProto7
tensor_type (2.onnx.TypeProto.TensorR
tensorType=
optional_type	 (2.onnx.TypeProto.OptionalRoptionalTypeS
Tensor
	elem_type (RelemType,
shape (2.onnx.TensorShapeProtoRshape8
Optional,
	elem_type (2.onnx.TypeProtoRelemType"ç
TensorShapeProto2
dim (2 .onnx.TensorShapeProto.DimensionRdimE
	Dimension
	dim_value (RdimValue
	dim_param (	RdimParam