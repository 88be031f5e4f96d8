
K
xPlaceholder*
_user_specified_namex*
dtype0*
shape:

TanhTanhx*
T0

Tanh_1Tanhx*
T0
#
addAddV2TanhTanh_1*
T0

yIdentityadd*
T0
 
IdentityIdentityy*
T0"ª