# vLLM's image with moejit, and with the kernels of one model already compiled. From the checkout's root:
#
#   mkdir model && cp PATH/TO/MODEL/*config.json model/
#   docker build --file docker/Dockerfile --tag vllm-moejit \
#     --build-arg DEVICE_NAME="NVIDIA H200" --build-arg LAYER_FLAGS="--tp-size 8" .

ARG VLLM_IMAGE=vllm/vllm-openai:v0.36.0

FROM ${VLLM_IMAGE} AS wheel
COPY . /moejit
RUN MOEJIT_TOOLCHAIN=conda-forge /moejit/scripts/wheels.sh python3

FROM ${VLLM_IMAGE}
ARG DEVICE_NAME
ARG LAYER_FLAGS=""
ENV MOEJIT_SERVE=on MOEJIT_CACHE_DIR=/opt/moejit/kernels
RUN --mount=from=wheel,source=/moejit,target=/moejit \
    /moejit/docker/add-moejit.sh /moejit/dist /moejit/model "${DEVICE_NAME}" ${LAYER_FLAGS}
